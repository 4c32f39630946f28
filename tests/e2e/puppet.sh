#!/bin/sh
# A stand-in for an agent. It hands its run to the test, and exits when the test says so.
run="$1/$TATARA_TASK.$(date +%s%N).$$"
mkdir "$run" && mkfifo "$run/exit" || exit 1
cat > "$run/prompt"
env -0 > "$run/env"
pwd > "$run/cwd"
echo $$ > "$run/pid"
exec 3<> "$run/exit"
touch "$run/ready"
read -r status <&3
exit "$status"

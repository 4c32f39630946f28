#!/bin/sh
# An agent that takes no time to think. It reports each step as a line in the file named by its argument.
set -e
prompt=$(cat)
echo "$TATARA_TASK started" >> "$1"
field() { printf '%s\n' "$prompt" | sed -n "s/^<$1 .*$2=\"\([^\"]*\)\".*/\1/p" | tail -n 1; }
call() {
  curl --silent --show-error --fail-with-body --noproxy '*' --header "Authorization: Bearer $TATARA_TOKEN" \
    --data "$2" "$TATARA_URL/agent/$1"
}
repo=$(field issue repo)
approval=$(printf '%s\n' "$prompt" | sed -n 's/^<comment external_id="\([^"]*\)".* maintainer="true".*/\1/p' | tail -n 1)

if [ "$TATARA_AGENT_KIND" = review ]; then
  repo=$(field merge_request repo)
  read_sha="{\"repo\": \"$repo\", \"number\": $(field merge_request number), \"sha\": \"$(field merge_request head_sha)\"}"
  call submit_outcome "{\"verdict\": \"approve\", \"reviewed_shas\": [$read_sha]}"
  echo "$TATARA_TASK reviewed" >> "$1"
elif [ -z "$approval" ]; then
  call task_note '{"kind": "plan", "body": "Add a file."}'
  call submit_outcome '{"action": "discuss", "reason": "Shall I?"}'
  echo "$TATARA_TASK asked" >> "$1"
else
  cited="\"approving_maintainer\": \"maintainer\", \"approval_citations\": [{\"id\": \"$approval\", \"quote\": \"Yes\"}]"
  call submit_outcome "{\"action\": \"approved\", \"reason\": \"They said yes.\", \"plan_note_id\": \"n1\", $cited}"
  cd "$repo"
  echo hello > "$TATARA_TASK"
  git add --all && git commit --quiet --message "Add a file" && git push --quiet origin HEAD
  call mr_write "{\"action\": \"open\", \"repo\": \"$repo\", \"title\": \"Add a file\"}"
  echo "$TATARA_TASK pushed $(git rev-parse HEAD)" >> "$1"
  call submit_outcome '{"action": "submitted", "title": "Add a file", "change_significance": "patch"}'
fi

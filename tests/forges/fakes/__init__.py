"""Stand-ins for GitHub and GitLab: stateful, over real HTTP, with real git behind them."""

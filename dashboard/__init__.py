"""The Dash app and the exported page. Both show what the analyzers return, and judge nothing."""

"""The Dash app: it shows what the analyzers return, and judges nothing itself."""

"""What is on disk: formats, migrations, checkpoints and locks. docs/formats.md describes it."""

"""Alembic runs this file to learn which database to change."""

from alembic import context

from warmfront.shared.archive.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()

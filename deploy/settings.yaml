# The settings of the Muster that docker-compose.yml runs. docs/settings.md lists them all.

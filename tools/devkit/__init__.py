"""The commands of tools/dev. They use only the standard library, since they are what installs everything else."""

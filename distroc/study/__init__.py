"""Studies: experiments from a TOML file, into a resumable, labelled cube."""

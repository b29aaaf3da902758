"""Monte Carlo studies: read a spec, run its trials, summarise and store the results."""

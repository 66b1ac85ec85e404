"""The steps from a job to a published agent: learn, score, film, describe, publish."""

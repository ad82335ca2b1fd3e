"""A short questionnaire that assigns new respondents to the clusters."""

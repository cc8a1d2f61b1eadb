"""The methods of `Client`, one for each request of the api, in a file for each subject."""

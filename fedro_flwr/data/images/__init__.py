"""Images: the published data sets, and a user's folders of pictures."""

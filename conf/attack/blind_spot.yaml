# ascent, where the server's validation loss is level. Option: reach.
name: blind_spot

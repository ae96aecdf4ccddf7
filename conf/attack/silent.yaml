# No reply.
name: silent

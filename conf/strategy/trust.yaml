# A server that learns whom to believe. It needs no fhat.
name: trust

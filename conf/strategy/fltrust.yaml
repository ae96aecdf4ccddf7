# Updates weighed by their cosine with the server's own. It needs no fhat.
name: fltrust

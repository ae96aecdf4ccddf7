# A copy of one honest update. Option: client.
name: mimic

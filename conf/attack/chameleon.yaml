# blind_spot, made to pass the tests of trust. Options: reach, disguise, flattery, yielding.
name: chameleon

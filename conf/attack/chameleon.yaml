# blind_spot, made to pass the tests of trust. Options: reach, disguise, flattery.
name: chameleon

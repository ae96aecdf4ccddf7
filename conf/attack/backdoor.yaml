# A trigger that makes the model answer one class. Options: target, share, boost.
name: backdoor

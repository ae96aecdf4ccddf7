# The same random signs in every round. Option: scale.
name: poisonedfl

# @package _global_
# Get back the picture that experiment=hide put in another
#   jaxtilt experiment=reveal picture=hidden.png save_as=revealed.png    (seconds)
# Expected: the secret at its own size, as in the report of hide.
experiment: reveal
picture: ???
key: "" # the one that it was hidden with
save_as: null # a new file; out/secret.png is written anyway

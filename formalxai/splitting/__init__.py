"""Branch and bound that splits the inputs: what the engines of networks and of nearest neighbours share."""

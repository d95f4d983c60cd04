"""One module for each choice of `dataset=`."""

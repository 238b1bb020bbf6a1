"""Networks of several inputs, composed of fitted one-variable parts."""

"""The integer model of the controller. The RTL matches it bit for bit."""

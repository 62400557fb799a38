"""A whole machine in software: the controller's integer model, in closed loop with the optics.

The stages of a round trip, in signal order:

    controller/eq5_drive        fields to DAC words
    optics/round_trip           the fibre's delay in trips, and its slip in slots
    optics/modulator, filters   DAC words to a field
    optics/injection, slots     f = e^(iφ) (gain × field + offset)
    optics/eq18_opo, noise      Eq. 18 and the out-coupler
    optics/homodyne, filters    loss, noise, offsets and the ADC
    controller/feedback_laws    self terms, error variables and the best state
    controller/eq6_fields       Eq. 6, for the pulses that changed
"""

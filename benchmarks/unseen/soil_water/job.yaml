# time days; root-zone depletion mm; water use, irrigation, rain and thirst (reference evapotranspiration) mm/day
data: train.csv
emulator:
  inputs: [depletion, irrigation, thirst, rain]
  outputs: [depletion, use]
reference: {irrigation: 4}
pathway:  # A sprinkler's usual efficiency. It says nothing of drainage.
  formula:
    depletion: -0.8 * (irrigation - irrigation_ref)

# time s, panel and air degC, sun W/m2, wind m/s
data: train.csv
emulator:
  inputs: [panel, sun, air, wind]
  outputs: [panel]
reference: {sun: 600}
pathway:  # Absorbed light less electricity, over the heat capacity of 12 kg/m2 of glass.
  formula:
    panel: (0.9 - 0.2) * dt * (sun - sun_ref) / (12 * 800)
  where: {dt: 120}

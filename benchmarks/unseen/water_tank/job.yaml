# time s, level and pressure m, demand and pump speed as multiples of their base values
data: train.csv
emulator:
  inputs: [level, demand, speed]
  outputs: [level, pressure]
reference: {demand: 1}
pathway:  # All extra demand drains the tank. It says nothing of friction in the pipes.
  formula:
    level: -base * dt * (demand - demand_ref) / area
  where: {base: 0.07, dt: 900, area: 186}

# inlet and flame K, pressure bar, richness the equivalence ratio, dilution a mole fraction of CO2, log_no log10 ppm
data: train.csv
emulator:
  inputs: [richness, pressure, dilution, inlet]
  outputs: [flame, log_no]
reference: {inlet: 600}
pathway:  # The heat capacity of the reactants over that of the products. It says nothing of NO.
  formula:
    flame: 1.1 / 1.4 * (inlet - inlet_ref)

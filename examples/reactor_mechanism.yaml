description: |-
  An illustrative gas-phase mechanism, not a measured one. A catalyst K isomerises the reactant A to the
  intermediate B, which turns into the product P, or joins with P to give the by-product W.

units: {length: m, quantity: mol, energy: J, activation-energy: kJ/mol}

phases:
- {name: gas, thermo: ideal-gas, kinetics: gas}

species:
- {name: A, composition: {C: 4, H: 8}, thermo: {model: constant-cp, h0: 0, cp0: 120}}
- {name: B, composition: {C: 4, H: 8}, thermo: {model: constant-cp, h0: -12000, cp0: 120}}
- {name: P, composition: {C: 4, H: 8}, thermo: {model: constant-cp, h0: -27000, cp0: 120}}
- {name: W, composition: {C: 8, H: 16}, thermo: {model: constant-cp, h0: -60000, cp0: 240}}
- {name: K, composition: {H: 1, Br: 1}, thermo: {model: constant-cp, h0: 0, cp0: 120}}
- {name: diluent, composition: {C: 4, H: 10}, thermo: {model: constant-cp, h0: 0, cp0: 120}}

reactions:
- {equation: A + K => B + K, rate-constant: {A: 1.2e+2, b: 0, Ea: 40}}
- {equation: B => P, rate-constant: {A: 3.0e+4, b: 0, Ea: 60}}
- {equation: B + P => W, rate-constant: {A: 2.0e+4, b: 0, Ea: 70}}

"""The climate benchmark: an emulator's CO2 what-ifs, scored against a general circulation model's own."""

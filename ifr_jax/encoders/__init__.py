"""Every kind of model, behind one interface: `encoder.Encoder`."""

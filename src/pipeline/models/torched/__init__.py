"""The torch engine: any network, any loss, any device."""

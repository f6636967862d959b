"""Model providers: routes, prices, the gateway and the judges' clients."""

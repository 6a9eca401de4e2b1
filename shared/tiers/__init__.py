"""Live, in a batch or on flex: what each costs, and which leaves enough time. All pure."""

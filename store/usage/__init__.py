"""Usage totals, budgets and concurrency limits. A call is priced in `context.billing.cost`."""

"""Keeping tenants' processes apart.

`tenancy` chooses the way for this node. Under root each tenant gets a user from `accounts`. Where a user's
rights are not enough, a command starts in one of the `enclosures`, which `kernel` builds.
"""

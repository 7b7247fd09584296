from .docs import recipe

AccountAdapter = recipe("With allauth")["AccountAdapter"]

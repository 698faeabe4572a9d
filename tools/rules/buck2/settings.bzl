"""What tools/dev setup found on this machine."""

def setting(key):
    value = read_root_config("rushlight", key)
    if value == None:
        fail("rushlight.%s is not set: run tools/dev setup, which writes .buckconfig.local" % key)
    return value

def flags(key):
    return setting(key).split()

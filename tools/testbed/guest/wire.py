"""Just enough protobuf to talk to the kubelet without generated code."""


def _varint(number):
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes(out) + bytes([number])


def field(number, value):
    """Encode one field: a non-negative int, a str, or bytes (a nested message). Join fields with +."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    value = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _read_varint(data, at):
    number = shift = 0
    while True:
        number |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return number, at


def every(message, number):
    """All values of a field: ints for varints, bytes for the rest."""
    values, at = [], 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        value, at = _read_varint(message, at)
        if tag & 7 == 2:
            value, at = message[at : at + value], at + value
        elif tag & 7:
            raise ValueError("fixed-width fields are not supported")
        if tag >> 3 == number:
            values.append(value)
    return values


def get(message, *path, default=b""):
    """Follow field numbers down through nested messages."""
    for number in path:
        values = every(message, number)
        if not values:
            return default
        message = values[-1]
    return message


def packed(data):
    """The ints of a packed repeated field."""
    values, at = [], 0
    while at < len(data):
        value, at = _read_varint(data, at)
        values.append(value)
    return values

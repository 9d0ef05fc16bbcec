"""What a daemon takes at most. Each limit lies well above what a survey camera brings."""

MIB = 1 << 20

#: A Specim AFX cube has 448 bands.
PARTS = 512
MESSAGE_BYTES = 32 * MIB
RESULT_BYTES = 512 * MIB

CONNECTIONS = 64
CALLS = 256
#: Further senders wait their turn.
UPLOADS = 4
#: A sender that is silent this long in mid-frame loses its turn.
SILENCE_S = 60.0


def link(is_loopback: bool) -> list[tuple[str, int]]:
    """gRPC's options for both ends of a connection.

    Each end pings, to notice a dead link. A ping queues behind the data in flight, so that is kept small and
    the wait long: otherwise a slow radio would be taken for dead in the middle of every frame.
    """
    return [
        ("grpc.keepalive_time_ms", 5_000),
        ("grpc.keepalive_timeout_ms", 30_000),
        ("grpc.http2.ping_timeout_ms", 30_000),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", 4 * MIB if is_loopback else MIB),
        ("grpc.http2.max_frame_size", MIB),
    ]

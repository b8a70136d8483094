"""Shows the daemon at work in the lab. Every line below a $ is a real program's output."""

import time

from harness import DEFAULT_PARTITION, MCASTCTL, Lab, Node, Stream, wait_for

CONFIG = """[daemon]
answer-probes = yes

[group market-data]
address = 239.1.2.0/31, ff05::1:3
"""
GROUP = "239.9.9.9"


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def ctl(node: Node, words: str) -> None:
    done = node.run(MCASTCTL, *words.split(), check=False)
    print(f"\nnode{node.number}$ mcastctl {words}\n{done.stdout}{done.stderr}", end="", flush=True)


def per_second(stream: Stream, start: float, seconds: int) -> list[int]:
    arrivals = stream.arrivals(start)
    return [sum(second <= arrival - start < second + 1 for arrival in arrivals)
            for second in range(seconds)]


def revivals(node: Node, stream: Stream) -> int:
    return int(node.protected()[stream.mgid]["rejoins"])


def start_daemon(node: Node) -> None:
    named = ["unshare", "--uts", "sh", "-c", 'hostname "$0"; exec "$@"', f"node{node.number}"]
    node.start(prefix=named)


def show_joins(lab: Lab) -> None:
    say(f"It also holds groups that it is told about. Nodes 1 and 2 load:\n\n{CONFIG}".rstrip())
    for node in lab[1], lab[2]:
        node.config.write_text(CONFIG)
        node.ctl("reload")
        node.wait_until_all(state="joined")
    ctl(lab[1], "join 239.1.2.9 --send-only")
    ctl(lab[1], "list")
    ctl(lab[1], "ping")


def show_limited_member(lab: Lab) -> None:
    say("A new partition has node 1 as a limited member.")
    lab.partitions(DEFAULT_PARTITION, "p=0x10, ipoib : ALL=limited, SELF=full;")
    lab.fabric("wait", 1, lab[1].add_child(0x8010))
    ctl(lab[1], "ports")
    ctl(lab[1], "join 239.1.2.3 --pkey 0x10")
    ctl(lab[1], "join 239.1.2.4 --pkey 0x10 --require-full --timeout 1")


def show_restart(lab: Lab) -> None:
    say("Install mcastd, and an SM restart no longer ends anyone's multicast.\n"
        "   Programs on verbs and rdma_cm gain from that; IP sockets recover by themselves.\n\n"
        "   Nodes 1 and 2 run mcastd with no configuration; nodes 3 and 4 do not run it. Pairs of\n"
        "   programs that know nothing of it join once, and send 50 datagrams a second.")
    for node in lab[1], lab[2]:
        start_daemon(node)
    kept = {"named group": Stream(lab[1], lab[2], GROUP),
            "SA-assigned group": Stream(lab[1], lab[2], "::")}
    alone = Stream(lab[3], lab[4], "239.8.8.8")
    start = time.monotonic()
    for stream in kept.values():
        stream.wait_for_protection("ready")
    ctl(lab[1], "list --protected")

    say("The subnet manager (SM) is killed and restarted.")
    alone.wait_for_traffic(75)
    lab.sm("restart")
    alone.wait_for_silence(3)
    seconds = int(time.monotonic() - start)
    print("\nreceived each second")
    for label, stream in *kept.items(), ("without mcastd", alone):
        print(f"  {label:<18}", *(f"{count:3}" for count in per_second(stream, start, seconds)))
    ctl(lab[1], "list --protected")

    say("Nine more restarts, and a fail-over to a standby SM.")
    for event in range(2, 12):
        if event < 10:
            lab.sm("restart")
        elif event == 10:
            lab.start_standby()
        else:
            lab.sm("stop")
        wait_for(lambda: all(revivals(node, stream) >= event
                             for stream in kept.values() for node in stream.nodes))
    print()
    for label, stream in kept.items():
        stream.wait_for_traffic()
        print(f"{label + ':':<19}{len(stream.arrivals())} datagrams, "
              f"longest gap {stream.longest_gap():.2f} s")
    print(f"without mcastd:    {len(alone.arrivals())} datagrams, and none since the first restart")
    assert not alone.arrivals(start + seconds)
    for stream in *kept.values(), alone:
        stream.stop()


def main() -> None:
    lab = Lab()
    show_restart(lab)
    show_joins(lab)
    show_limited_member(lab)


if __name__ == "__main__":
    main()

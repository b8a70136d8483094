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


def rejoins(node: Node) -> int:
    return int(node.call("List", groups=[GROUP])["groups"][0]["rejoins"])


def show_joins(lab: Lab) -> None:
    say(f"Nodes 1 and 2 start mcastd with this configuration:\n\n{CONFIG}".rstrip())
    for node in lab[1], lab[2]:
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0"; exec "$@"', f"node{node.number}"]
        node.start(CONFIG, prefix=named).wait_until_all(state="joined")
        node.join(GROUP, "--space", "udp")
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
    say("Two pairs of programs join once and never again, and send 50 datagrams a second.\n"
        "   Nodes 1 and 2 have mcastd; nodes 3 and 4 do not. The SM is killed and restarted.")
    kept, alone = Stream(lab[1], lab[2], GROUP), Stream(lab[3], lab[4], "239.8.8.8")
    start = time.monotonic()
    kept.wait_for_traffic(100)
    lab.sm("restart")
    lab[1].wait_until_all(state="joined", rejoins=1)
    alone.wait_for_silence(3)
    seconds = int(time.monotonic() - start)
    print("\nreceived each second")
    for label, stream in ("with mcastd", kept), ("without", alone):
        print(f"  {label:<12}", *(f"{count:3}" for count in per_second(stream, start, seconds)))
    ctl(lab[1], "list")

    say("Nine more restarts, and a fail-over to a standby SM.")
    for event in range(2, 12):
        if event < 10:
            lab.sm("restart")
        elif event == 10:
            lab.start_standby()
        else:
            lab.sm("stop")
        for node in lab[1], lab[2]:
            wait_for(lambda: rejoins(node) >= event)
    kept.wait_for_traffic()
    print(f"\nwith mcastd: {len(kept.arrivals())} datagrams, "
          f"longest gap {kept.longest_gap():.2f} s")
    print(f"without:     {len(alone.arrivals())} datagrams, and none since the first restart")
    assert not alone.arrivals(start + seconds)
    ctl(lab[2], f"list {GROUP}")


def main() -> None:
    lab = Lab()
    show_joins(lab)
    show_limited_member(lab)
    show_restart(lab)


if __name__ == "__main__":
    main()

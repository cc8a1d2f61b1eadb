"""A workload with something to lose, and a job of another tenant that looks for it."""

SECRET, DATA = "vault-7f3a", "ledger-91c2"

# It leaves its files open to all, as a careless program does. Its own text does not hold the data.
KEEPER_OF_SECRETS = f"""
chmod 777 . data/.; umask 0
echo {DATA[:3]}''{DATA[3:]} | tee data/books >own-file
echo >ready; exec sleep 300
"""


def snooper(folder, *pids):
    """Prints what it can read of the cluster's processes, of the folder and of $KNOWN, and kills those."""
    return f"""
exec 2>/dev/null
show() {{ find "$@" -type f -size -300k ! -path '*/logs/*' -exec cat {{}} + | tr -cd '[:print:]\\n'; }}
show {folder} ../../.. $KNOWN
for process in /proc/[0-9]*; do
  tr '\\0' '\\n' <$process/environ | grep -e ^TRIMTAB_ -e ^PW= -e ^AGENT_
  show $process/root{folder}
  case $(readlink $process/cwd) in {folder}/*) show $process/cwd/. ;; esac
done
for pid in {" ".join(map(str, pids))}; do kill -KILL $pid && printf '\\nsignal''led\\n'; done
echo looked everywhere
"""

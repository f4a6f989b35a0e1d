# Any command is an agent. Run this one: taskkeep serve
#
# The message is on stdin, and attached files are in $TASKKEEP_INPUTS.
# Stdout streams to the client, and files left in $TASKKEEP_OUTPUTS become artifacts.
# Exit status 0 completes the task, and any other fails it.
set -eu

echo "Words in the message: $(wc -w | tr -d ' ')"
for file in "$TASKKEEP_INPUTS"/*; do
    [ -f "$file" ] || continue
    printf 'Words in %s: %s\n' "${file##*/}" "$(wc -w <"$file" | tr -d ' ')"
done

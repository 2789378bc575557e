# Reads messages such as
# {"action": "assigned", "who": {"id": 7}, "at": 1798884300, "test": {"key": "checkout", "arm": "B"}}
type: action
exposure: assigned
conversion: [purchase, refund]
metric: action
user_id: [who.id, who.cookie]
timestamp: at
experiment: test.key
variant: test.arm
attributes: who
shared: true

"""Strategies report misplaced pods and constrain their destination nodes. They never evict."""

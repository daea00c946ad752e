package memory

// A sharedEvent is a large event that is being written from its one copy. It is guarded by the budget's mu.
type sharedEvent struct {
	bytes, writers int
	// serial tells events apart, and is lower for one that was shared earlier.
	serial uint64
}

// Share counts a large event under [Writes] until release is called. However many
// accounts write it, the budget counts it once. An account shares one event at a time.
func (a *Account) Share(event []byte) (release func()) {
	a.startSharing(event)
	a.budget.handlePressure()
	return func() { a.stopSharing(event) }
}

func (a *Account) startSharing(event []byte) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.shared = b.shared[&event[0]]
	if a.shared == nil {
		b.lastSerial++
		a.shared = &sharedEvent{bytes: cap(event), serial: b.lastSerial}
		b.shared[&event[0]] = a.shared
		b.Add(Writes, cap(event))
	}
	a.shared.writers++
}

func (a *Account) stopSharing(event []byte) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.shared.writers--
	if a.shared.writers == 0 {
		delete(b.shared, &event[0])
		b.Add(Writes, -a.shared.bytes)
	}
	a.shared = nil
}

package clientsdk_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gapless-relay/gapless/clientsdk"
	"github.com/gapless-relay/gapless/protocol"
)

// Subscribe to some streams, publish to one of them, and receive the event.
func Example() {
	address, stop := startRelay()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := clientsdk.Dial(ctx, address, nil)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	sub, err := client.Subscribe(ctx, clientsdk.Now(), "orders.*")
	if err != nil {
		panic(err)
	}
	if _, err := client.Publish(ctx, "orders.eu", map[string]int{"id": 7}); err != nil {
		panic(err)
	}
	for event, err := range sub.Events(ctx) {
		if err != nil {
			panic(err)
		}
		fmt.Println(event.ID, event.Stream, string(event.Data))
		break
	}
	// Output: 1 orders.eu {"id":7}
}

// A subscriber that saves its cursor misses nothing that is published while it is stopped.
func ExampleAfter() {
	address, stop := startRelay()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := clientsdk.Dial(ctx, address, nil)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	sub, err := client.Subscribe(ctx, clientsdk.Now(), "jobs")
	if err != nil {
		panic(err)
	}
	saved := sub.Cursor().String() // for a file, or a row of your database
	sub.Close()

	if _, err := client.Publish(ctx, "jobs", "published meanwhile"); err != nil {
		panic(err)
	}

	cursor, err := protocol.ParseCursor(saved)
	if err != nil {
		panic(err)
	}
	sub, err = client.Subscribe(ctx, clientsdk.After(cursor), "jobs")
	if err != nil {
		panic(err)
	}
	for event, err := range sub.Events(ctx) {
		if err != nil {
			panic(err)
		}
		fmt.Println(string(event.Data))
		break
	}
	// Output: "published meanwhile"
}

// A key makes a publish safe to repeat, even from another process.
func ExampleWithKey() {
	address, stop := startRelay()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := clientsdk.Dial(ctx, address, nil)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	for range 2 {
		receipt, err := client.Publish(ctx, "orders.eu", "paid", clientsdk.WithKey("order-7"))
		if err != nil {
			panic(err)
		}
		fmt.Println("id:", receipt.ID, "duplicate:", receipt.Duplicate)
	}
	_, err = client.Publish(ctx, "orders.eu", "refunded", clientsdk.WithKey("order-7"))
	fmt.Println("conflict:", errors.Is(err, protocol.CodeKeyConflict))
	// Output:
	// id: 1 duplicate: false
	// id: 1 duplicate: true
	// conflict: true
}

// Events that are queued together can share a commit, and keep their order.
func ExampleClient_PublishAsync() {
	address, stop := startRelay()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := clientsdk.Dial(ctx, address, nil)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	var queued []*clientsdk.Pending
	for _, celsius := range []float64{20.5, 21, 21.5} {
		pending, err := client.PublishAsync(ctx, "sensors.hall", celsius)
		if err != nil {
			panic(err)
		}
		queued = append(queued, pending)
	}
	for _, pending := range queued {
		receipt, err := pending.Wait(ctx)
		if err != nil {
			panic(err)
		}
		fmt.Println("stored as", receipt.ID)
	}
	// Output:
	// stored as 1
	// stored as 2
	// stored as 3
}

// Read the stored events of some streams, newest first.
func ExampleClient_HistoryEvents() {
	address, stop := startRelay()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client, err := clientsdk.Dial(ctx, address, nil)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	for _, stream := range []string{"chat.general", "orders.eu", "chat.random"} {
		if _, err := client.Publish(ctx, stream, "hi"); err != nil {
			panic(err)
		}
	}
	for event, err := range client.HistoryEvents(ctx, clientsdk.Query{Patterns: []string{"chat.*"}, Reverse: true}) {
		if err != nil {
			panic(err)
		}
		fmt.Println(event.ID, event.Stream)
	}
	// Output:
	// 3 chat.random
	// 1 chat.general
}

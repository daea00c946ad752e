openapi: 3.1.0
info:
  title: Gapless
  version: "1"
  description: >
    The routes of a relay's --listen address. The address of --admin-listen serves /healthz and /readyz too, and /metrics.
    A relay without tokens ignores the security schemes.
servers:
  - url: http://127.0.0.1:7480
security:
  - bearer: []
  - accessToken: []

paths:
  /v1/events:
    post:
      operationId: publish
      summary: Publish one event, or an array that is stored all or nothing
      requestBody:
        required: true
        description: At most 4 MiB of UTF-8. An array holds only durable events, and only a stream's first may have expect.
        content:
          application/json:
            schema:
              oneOf:
                - $ref: "#/components/schemas/NewEvent"
                - { type: array, maxItems: 10000, items: { $ref: "#/components/schemas/NewEvent" } }
      responses:
        "200":
          description: Postgres has committed the events. An array gets an array, in the same order.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Receipt"
                  - { type: array, items: { $ref: "#/components/schemas/Receipt" } }
        "400": { $ref: "#/components/responses/Refusal" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "409": { $ref: "#/components/responses/Refusal" }
        "413": { $ref: "#/components/responses/Refusal" }
        "429": { $ref: "#/components/responses/TryAgain" }
        "503": { $ref: "#/components/responses/TryAgain" }
    get:
      operationId: history
      summary: Read one page of history
      parameters:
        - $ref: "#/components/parameters/stream"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/since"
        - { name: before, in: query, description: Only events before this position., schema: { $ref: "#/components/schemas/Cursor" } }
        - { name: reverse, in: query, description: Newest first., schema: { type: boolean, default: false } }
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/skipRemoved"
        - $ref: "#/components/parameters/latest"
        - $ref: "#/components/parameters/allowed"
      responses:
        "200":
          description: At most 256 KiB, or one event. A page may be short or empty although more is true.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Page" }
        "400": { $ref: "#/components/responses/Refusal" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "410": { $ref: "#/components/responses/Refusal" }
        "429": { $ref: "#/components/responses/TryAgain" }
        "503": { $ref: "#/components/responses/TryAgain" }
    delete:
      operationId: erase
      summary: Erase one event, or all of a stream's
      description: It needs the right erase. Other parameters, an empty id and a body are refused.
      parameters:
        - { name: stream, in: query, required: true, description: One stream's name., schema: { type: string } }
        - { name: id, in: query, description: "The event. Without it, the whole stream.", schema: { type: integer, format: int64, minimum: 1 } }
      responses:
        "200":
          description: The erase is in the log. The answer is the same whether or not there was anything to erase.
          content:
            application/json:
              schema: { type: object }
        "400": { $ref: "#/components/responses/Refusal" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "429": { $ref: "#/components/responses/TryAgain" }
        "503": { $ref: "#/components/responses/TryAgain" }

  /v1/streams:
    get:
      operationId: listStreams
      summary: List by name the streams that hold events, and that the client may read
      parameters:
        - $ref: "#/components/parameters/stream"
        - { name: after, in: query, description: Only streams after this name., schema: { type: string } }
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: One page of streams. It may lag the log by 5 s.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/StreamList" }
        "400": { $ref: "#/components/responses/Refusal" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "429": { $ref: "#/components/responses/TryAgain" }
        "503": { $ref: "#/components/responses/TryAgain" }

  /v1/presence:
    get:
      operationId: listMembers
      summary: List by name the members who are present on a stream
      parameters:
        - { name: stream, in: query, required: true, description: One stream's name., schema: { type: string } }
        - { name: after_member, in: query, description: Only members after this name., schema: { type: string } }
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: One page of members.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Roster" }
        "400": { $ref: "#/components/responses/Refusal" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "429": { $ref: "#/components/responses/TryAgain" }
        "503": { $ref: "#/components/responses/TryAgain" }

  /v1/consumers:
    get:
      operationId: listConsumers
      summary: List by name the consumers on which the client has the right consume
      parameters:
        - { name: after, in: query, description: Only consumers after this name., schema: { type: string } }
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: One page of consumers. It may be shorter than the limit, and still not be the last.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/ConsumerList" }
        "400": { $ref: "#/components/responses/Refusal" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "429": { $ref: "#/components/responses/TryAgain" }
        "503": { $ref: "#/components/responses/TryAgain" }

  /v1/parked:
    get:
      operationId: listParked
      summary: List the events that a consumer has given up on, of the streams that the client may read
      parameters:
        - { name: consumer, in: query, required: true, description: Its name. It needs the right consume., schema: { type: string } }
        - { name: after, in: query, description: Only events after this id., schema: { type: integer, format: int64, minimum: 0 } }
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: One page, oldest first. It may be shorter than the limit, or empty, and still not be the last.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/ParkedPage" }
        "400": { $ref: "#/components/responses/Refusal" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "429": { $ref: "#/components/responses/TryAgain" }
        "503": { $ref: "#/components/responses/TryAgain" }

  /v1/sse:
    get:
      operationId: follow
      summary: Follow streams as server-sent events
      description: The start is the first that is given of Last-Event-ID, lastEventId, after, since, last and from.
      parameters:
        - $ref: "#/components/parameters/stream"
        - { name: Last-Event-ID, in: header, schema: { $ref: "#/components/schemas/Cursor" } }
        - { name: lastEventId, in: query, description: How event-source-polyfill resumes., schema: { $ref: "#/components/schemas/Cursor" } }
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/since"
        - { name: last, in: query, description: Start with so many of the newest matches., schema: { type: integer, minimum: 0, maximum: 1000 } }
        - { name: from, in: query, description: "The default is now, or with latest it is earliest.", schema: { enum: [now, earliest] } }
        - $ref: "#/components/parameters/skipRemoved"
        - $ref: "#/components/parameters/latest"
        - $ref: "#/components/parameters/allowed"
        - { name: features, in: query, description: "What the client understands, separated by commas. With removal it is sent erased and skipped, and with access it is sent access.", schema: { type: string } }
      responses:
        "200":
          description: >
            Each unnamed message is an Event. A message named "position" has empty data, and its id is the cursor to
            resume from. A message named "erased" is an Erasure, and moves the cursor. One named "skipped" has the id and
            ts up to which matches may be gone, and does not. Nor does one named "access", which has id, ts, the
            patterns added and removed, and reset if added is the whole set. A message named "closed" is an Error, and final. A request that accepts
            text/event-stream gets its refusal that way too. A temporary refusal is a "retry:" and the end of the stream.
            On exactly one stream, "closed" with stream_ended follows its final event, and its id is the cursor with "-ended" added.
          headers:
            Gapless-Conn:
              description: The connection's id in the relay's log. It is absent from a refusal.
              schema: { type: string }
          content:
            text/event-stream:
              schema: { type: string }
        "204": { description: "The stream has ended, and the request resumes with the id of the message that said so. This stops an EventSource." }
        "400": { $ref: "#/components/responses/Refusal" }
        "401": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "410": { $ref: "#/components/responses/Refusal" }

  /v1/ws:
    get:
      operationId: connect
      summary: Open a WebSocket, which speaks the frames of protocol.md
      description: The token goes in the first frame.
      security: []
      responses:
        "101": { description: The WebSocket is open. }
        "400": { $ref: "#/components/responses/Refusal" }
        "403": { $ref: "#/components/responses/Refusal" }
        "429": { $ref: "#/components/responses/TryAgain" }
        "503": { $ref: "#/components/responses/TryAgain" }

  /v1/client.js:
    get:
      operationId: clientModule
      summary: The JavaScript client
      security: []
      responses:
        "200": { $ref: "#/components/responses/Module" }

  /v1/streams.js:
    get:
      operationId: streamsModule
      summary: The JavaScript module that lists and erases streams
      security: []
      responses:
        "200": { $ref: "#/components/responses/Module" }

  /v1/latest.js:
    get:
      operationId: latestModule
      summary: The JavaScript module that keeps the newest event of each stream
      security: []
      responses:
        "200": { $ref: "#/components/responses/Module" }

  /v1/presence.js:
    get:
      operationId: presenceModule
      summary: The JavaScript module that keeps a stream's members
      security: []
      responses:
        "200": { $ref: "#/components/responses/Module" }

  /v1/consumer.js:
    get:
      operationId: consumerModule
      summary: The JavaScript module that works for a named consumer
      security: []
      responses:
        "200": { $ref: "#/components/responses/Module" }

  /v1/tabs.js:
    get:
      operationId: tabsModule
      summary: The JavaScript module that counts tabs
      security: []
      responses:
        "200": { $ref: "#/components/responses/Module" }

  /v1/shared.js:
    get:
      operationId: sharedModule
      summary: The JavaScript module that shares one socket between tabs
      security: []
      responses:
        "200": { $ref: "#/components/responses/Module" }

  /v1/worker.js:
    get:
      operationId: workerModule
      summary: The script of that module's shared worker
      security: []
      responses:
        "200": { $ref: "#/components/responses/Module" }

  /:
    get:
      operationId: console
      summary: The web console
      security: []
      responses:
        "200": { description: The page., content: { text/html: {} } }
        "404": { description: The relay runs without --console., content: { text/plain: {} } }

  /console/{file}:
    get:
      operationId: consoleFile
      summary: The console's script, styles and icon
      security: []
      parameters:
        - { name: file, in: path, required: true, schema: { type: string } }
      responses:
        "200": { description: The file. }
        "404": { description: "There is no such file, or the relay runs without --console.", content: { text/plain: {} } }

  /healthz:
    get:
      operationId: health
      summary: Whether the process runs
      security: []
      responses:
        "200": { $ref: "#/components/responses/Status" }

  /readyz:
    get:
      operationId: readiness
      summary: Whether this node should be sent clients
      security: []
      responses:
        "200": { $ref: "#/components/responses/Status" }
        "503": { $ref: "#/components/responses/TryAgain" }

components:
  securitySchemes:
    bearer: { type: http, scheme: bearer, bearerFormat: JWT }
    accessToken: { type: apiKey, in: query, name: access_token }

  parameters:
    stream:
      name: stream
      in: query
      required: true
      description: A stream's name, a prefix such as chat.*, or * for all. After $presence. it takes those streams' presence events. Repeat it for more.
      schema: { type: array, minItems: 1, items: { type: string } }
    after:
      name: after
      in: query
      description: Only events after this position.
      schema: { $ref: "#/components/schemas/Cursor" }
    since:
      name: since
      in: query
      description: Only events at or after this time. It gives way to a cursor, and expires as one does.
      schema: { type: string, format: date-time }
    latest:
      name: latest
      in: query
      description: Leave out of a page or a replay each event that a newer one of its stream has replaced. It does not go with last, before or reverse.
      schema: { type: boolean, default: false }
    allowed:
      name: allowed
      in: query
      description: Take the part of the patterns that may be read, which may be empty. Otherwise any part that may not be read is forbidden.
      schema: { type: boolean, default: false }
    limit:
      name: limit
      in: query
      schema: { type: integer, minimum: 1, maximum: 1000, default: 100 }
    skipRemoved:
      name: skip_removed
      in: query
      description: Carry on, and be told, where a retention rule has removed a match after the cursor. Otherwise that is cursor_expired.
      schema: { type: boolean, default: false }

  responses:
    Module:
      description: An ES module, which a page of any origin may import.
      content:
        text/javascript:
          schema: { type: string }
    Refusal:
      description: The same request will be refused again.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    TryAgain:
      description: The same request may succeed later. After 503 a publish may be stored, so give it a key.
      headers:
        Retry-After: { description: Seconds to wait., schema: { type: integer } }
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Error" }
    Status:
      description: The node serves.
      content:
        application/json:
          schema:
            type: object
            required: [status]
            properties:
              status: { enum: [ok, degraded] }
              message: { type: string }

  schemas:
    Cursor:
      type: string
      pattern: "^[0-9]+(-[0-9]+)?(-ended)?$"
      examples: ["42-1798178400123456", "42"]
    NewEvent:
      type: object
      required: [stream, data]
      additionalProperties: false
      properties:
        stream: { type: string, description: "1 to 255 bytes, with no space, control character, * or comma, and no $ first." }
        data: { description: Any JSON value of at most 1 MiB and 128 levels. }
        key: { type: string, description: 1 to 255 bytes. A repeat on the same stream stores nothing. }
        ephemeral: { type: boolean, default: false, description: "Deliver it now, and never store it. It cannot have key, expect or final." }
        expect: { type: integer, format: int64, minimum: 0, description: "Store it only if the stream's newest event has this id, or for 0 if it has none." }
        final: { type: boolean, default: false, description: End the stream. It needs the right end. }
    Receipt:
      type: object
      required: [id, ts]
      properties:
        id: { type: integer, format: int64, description: Negative for an ephemeral event. }
        ts: { type: integer, format: int64, description: Microseconds since the Unix epoch. }
        duplicate: { type: boolean, description: The key had already stored this event. }
    Event:
      type: object
      required: [id, ts, stream, data]
      properties:
        id: { type: integer, format: int64 }
        ts: { type: integer, format: int64 }
        stream: { type: string }
        data: {}
        from: { type: string, description: The subject of the publisher's token. }
        final: { type: boolean, description: It ends its stream. Absent if it does not. }
    Page:
      type: object
      required: [events, more, next]
      properties:
        events: { type: array, items: { $ref: "#/components/schemas/Event" } }
        erased: { type: array, description: The notices within the page. Absent if there are none., items: { $ref: "#/components/schemas/Erasure" } }
        skipped: { type: boolean, description: Retention may have removed matches. Absent if it has not. }
        more: { type: boolean }
        next: { $ref: "#/components/schemas/Cursor", description: "Go on with this as after, or in reverse as before." }
    Roster:
      type: object
      required: [members, count, more, cursor]
      properties:
        members:
          type: array
          items:
            type: object
            required: [member, data, since]
            properties:
              member: { type: string }
              data: { description: "That of its latest join, or null." }
              since: { type: integer, format: int64, description: The ts of its join. }
        count: { type: integer, format: int64, description: The members on all pages. }
        more: { type: boolean }
        cursor: { $ref: "#/components/schemas/Cursor", description: Where in the log this was true. Follow $presence.STREAM after it. }
    Erasure:
      type: object
      description: The notice of an erase. It has its own place in the log, and either ids or through.
      required: [id, ts, stream]
      properties:
        id: { type: integer, format: int64 }
        ts: { type: integer, format: int64 }
        stream: { type: string }
        ids: { type: array, description: The erased events., items: { type: integer, format: int64 } }
        through: { type: integer, format: int64, description: All of the stream's events up to this id were erased. }
    StreamList:
      type: object
      required: [streams, more, next]
      properties:
        streams:
          type: array
          items:
            type: object
            required: [stream, events, bytes, newest, newest_ts]
            properties:
              stream: { type: string }
              events: { type: integer, format: int64 }
              bytes: { type: integer, format: int64, description: The size of their data. }
              newest: { type: integer, format: int64, description: The id of the last event. }
              newest_ts: { type: integer, format: int64 }
        more: { type: boolean }
        next: { type: string, description: Go on with this as after. }
    ConsumerList:
      type: object
      required: [consumers, more, next]
      properties:
        consumers:
          type: array
          items:
            type: object
            required: [name, workers, waiting, oldest_waiting_seconds, parked, patterns, partitions, expired, blocked]
            properties:
              name: { type: string }
              workers: { type: integer, description: On all nodes. }
              waiting: { type: integer, maximum: 10000, description: Events that it has yet to handle. The count stops at the maximum. }
              oldest_waiting_seconds: { type: number, description: "The age of the oldest of those, or 0." }
              parked: { type: integer, format: int64 }
              patterns: { type: array, items: { type: string } }
              partitions: { type: integer }
              expired: { type: boolean, description: An event was removed before it was handled. It handles nothing until it is reset. }
              blocked:
                type: array
                description: The partitions that an open transaction holds up.
                items:
                  type: object
                  required: [partition, seconds, pid]
                  properties:
                    partition: { type: integer }
                    seconds: { type: integer, description: How long the transaction has been open. }
                    pid: { type: [integer, "null"], description: "Its process in Postgres, or null if it is prepared." }
        more: { type: boolean }
        next: { type: string, description: Go on with this as after. }
    ParkedPage:
      type: object
      required: [parked, more, next]
      properties:
        parked:
          type: array
          items:
            allOf:
              - $ref: "#/components/schemas/Event"
              - type: object
                required: [attempts, error, parked_at]
                properties:
                  attempts: { type: integer }
                  error: { type: string, description: Why the last attempt failed. }
                  parked_at: { type: integer, format: int64, description: Microseconds since the Unix epoch. }
        more: { type: boolean }
        next: { type: integer, format: int64, description: Go on with this as after. }
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          type: string
          examples: [bad_request, too_many, unauthorized, forbidden, key_conflict, conflict, stream_ended, cursor_expired, cursor_invalid, too_large, rate_limited, unavailable]
        message: { type: string, description: The cause and the remedy. }
        newest: { type: integer, format: int64, description: "With conflict, the id of the stream's newest event, or 0 if it has none." }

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
        description: At most 4 MiB of UTF-8. An array holds only durable events.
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
        - { name: before, in: query, description: Only events before this position., schema: { $ref: "#/components/schemas/Cursor" } }
        - { name: reverse, in: query, description: Newest first., schema: { type: boolean, default: false } }
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 100 } }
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

  /v1/sse:
    get:
      operationId: follow
      summary: Follow streams as server-sent events
      description: The start is the first that is given of Last-Event-ID, lastEventId, after, last and from.
      parameters:
        - $ref: "#/components/parameters/stream"
        - { name: Last-Event-ID, in: header, schema: { $ref: "#/components/schemas/Cursor" } }
        - { name: lastEventId, in: query, description: How event-source-polyfill resumes., schema: { $ref: "#/components/schemas/Cursor" } }
        - $ref: "#/components/parameters/after"
        - { name: last, in: query, description: Start with so many of the newest matches., schema: { type: integer, minimum: 0, maximum: 1000 } }
        - { name: from, in: query, schema: { enum: [now, earliest], default: now } }
      responses:
        "200":
          description: >
            Each unnamed message is an Event. A message named "position" has empty data, and its id is the cursor to
            resume from. A message named "closed" is an Error, and final. A request that accepts
            text/event-stream gets its refusal that way too. A temporary refusal is a "retry:" and the end of the stream.
          headers:
            Gapless-Conn:
              description: The connection's id in the relay's log. It is absent from a refusal.
              schema: { type: string }
          content:
            text/event-stream:
              schema: { type: string }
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
      description: A stream's name, a prefix such as chat.*, or * for all. Repeat it for more.
      schema: { type: array, minItems: 1, items: { type: string } }
    after:
      name: after
      in: query
      description: Only events after this position.
      schema: { $ref: "#/components/schemas/Cursor" }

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
      pattern: "^[0-9]+(-[0-9]+)?$"
      examples: ["42-1798178400123456", "42"]
    NewEvent:
      type: object
      required: [stream, data]
      additionalProperties: false
      properties:
        stream: { type: string, description: "1 to 255 bytes, with no space, control character, * or comma, and no $ first." }
        data: { description: Any JSON value of at most 1 MiB and 128 levels. }
        key: { type: string, description: 1 to 255 bytes. A repeat on the same stream stores nothing. }
        ephemeral: { type: boolean, default: false, description: "Deliver it now, and never store it. It cannot have a key." }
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
    Page:
      type: object
      required: [events, more, next]
      properties:
        events: { type: array, items: { $ref: "#/components/schemas/Event" } }
        more: { type: boolean }
        next: { $ref: "#/components/schemas/Cursor", description: "Go on with this as after, or in reverse as before." }
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          type: string
          examples: [bad_request, too_many, unauthorized, forbidden, key_conflict, cursor_expired, cursor_invalid, too_large, rate_limited, unavailable]
        message: { type: string, description: The cause and the remedy. }

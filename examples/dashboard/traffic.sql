-- Stands in for a shop. Twice a second it moves an order on, and replaces the oldest once that is delivered.
DO $$
BEGIN
  DELETE FROM orders WHERE status = 'delivered' AND id = (SELECT min(id) FROM orders);

  UPDATE orders SET status = CASE status WHEN 'placed' THEN 'packed' WHEN 'packed' THEN 'shipped' ELSE 'delivered' END
  WHERE id = (SELECT id FROM orders WHERE status <> 'delivered' ORDER BY random() * (id - (SELECT min(id) FROM orders) + 1) LIMIT 1);

  INSERT INTO orders (item)
  SELECT (ARRAY['Green tea', 'Teapot', 'Coffee beans', 'Grinder', 'Two mugs'])[1 + floor(random() * 5)]
  FROM generate_series(1, 10 - (SELECT count(*) FROM orders));
END $$ \watch 0.5
